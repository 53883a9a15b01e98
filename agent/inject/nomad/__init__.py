"""Adds the agent to a Nomad job in HCL, and takes it out again."""

import re
from dataclasses import replace

from agent.inject.edits import Result
from agent.inject.nomad import hcl, marks, sidecar, tasks
from agent.inject.nomad.group import Group
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

_WIRING = re.compile(r"DRAIN_(\w+_)?LISTEN|DRAIN_TRANSPARENT")


def inject(text: str, options: Options) -> Result:
    """It starts from the job without the agent, so twice is the same as once, and a newer run upgrades."""
    for name in filter(_WIRING.fullmatch, options.variables):
        raise RefusalError(f"--set: {name} must match the job's ports.", "Leave it out: inject sets it.")
    file = hcl.parse(marks.undo(text))
    earlier = _agent_variables(text) if file.text != text else {}
    if any(name == "DRAIN_TRANSPARENT" for _, name in earlier):
        options = replace(options, transparent=True)
    hcl.refuse_unrendered(file.root)
    job = _service_job(file)
    changes, notes = marks.Changes(file), []
    for block in _chosen_groups(job, options.app):
        _refuse_an_agent_added_by_hand(block)
        group = Group(file, job, block, options.app)
        if group.routes:
            sidecar.add(group, changes, options)
        else:
            group.note("it is left as it is, since its app has no TCP port in the group's network block.")
        notes += group.notes
    changed = changes.result()
    if changed == file.text:
        raise RefusalError(
            "No group has an app with a TCP port.", "Declare the port in the group's network block."
        )
    if file.text != text and changed != text:
        notes.append("The agent was there already. Its tasks are written anew, with only this run's --set.")
        now = _agent_variables(changed)
        notes += [
            f'Group "{group}": {name} is {"different" if (group, name) in now else "gone"} now.'
            for (group, name), value in earlier.items()
            if now.get((group, name)) != value
        ]
    return Result(changed, notes)


def uninject(text: str) -> Result:
    original = marks.undo(text)
    for job in hcl.parse(original).root.blocks("job"):
        for group in job.blocks("group"):
            _refuse_an_agent_added_by_hand(group)
    if original == text:
        return Result(text, ["The job has no agent, so nothing changed."])
    return Result(
        original,
        ["The agent's tasks and ports are gone, and the job's own values and checks are back."],
    )


def _agent_variables(text: str) -> dict[tuple[str, str], str]:
    """As they are written, by group and name."""
    return {
        (group.label, variable.name): variable.value.text
        for job in hcl.parse(text).root.blocks("job")
        for group in job.blocks("group")
        for task in group.blocks("task")
        if task.label == tasks.AGENT and (env := task.block("env"))
        for variable in env.items
        if isinstance(variable, hcl.Attribute)
    }


def _service_job(file: hcl.File) -> hcl.Block:
    jobs = file.root.blocks("job")
    if len(jobs) != 1:
        raise RefusalError(f"The file has {len(jobs)} job blocks.", "Pass one Nomad job.")
    (job,) = jobs
    if job.literal("type") in ("batch", "sysbatch"):
        raise RefusalError("A batch job runs to its end, and the agent would not.", "Inject a service job.")
    for block in job.blocks("task") + [each for each in job.blocks("dynamic") if each.label == "group"]:
        raise RefusalError(
            f"Line {block.line}: the agent needs a group that is written out.",
            "Put the task in a group block.",
        )
    return job


def _chosen_groups(job: hcl.Block, app: str | None) -> list[hcl.Block]:
    groups = [
        group
        for group in job.blocks("group")
        if any(app in (None, task.label) for task in group.blocks("task"))
    ]
    if app and not groups:
        names = ", ".join(task.label for group in job.blocks("group") for task in group.blocks("task"))
        raise RefusalError(f'--app: the job has no task "{app}".', f"Choose one of: {names}.")
    return groups


def _refuse_an_agent_added_by_hand(group: hcl.Block) -> None:
    for task in group.blocks("task"):
        env = task.block("env")
        if task.label in tasks.NAMES or (env and env.attribute("DRAIN_APP_ADDRESS")):
            raise RefusalError(
                f'Group "{group.label}": task "{task.label}" runs an agent that inject did not add.',
                'It keeps working as it is. To replace it, see "Upgrade from 0.1" in docs/nomad.md.',
            )
