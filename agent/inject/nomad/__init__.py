"""Adds the agent to a Nomad job in HCL or JSON, and takes it out again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agent.inject.edits import Result
from agent.inject.nomad import earlier, later_edits, moves, sidecar, tasks
from agent.inject.nomad.group import LET_NOMAD_READ_IT, Group
from agent.inject.nomad.hcl_file import HclFile
from agent.inject.nomad.image import ImageCommand, read_inspection
from agent.inject.nomad.job import Change, JobFile, Stanza
from agent.inject.nomad.json_file import JsonFile
from agent.inject.nomad.routes import find_routes
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

_BLOCKS_OF_THE_WIRING = ("group", "task", "network", "port", "service", "check", "connect")


@dataclass(frozen=True)
class _Request:
    """What is asked for one group, in this run or an earlier one."""

    options: Options
    before: earlier.Earlier


def inject(text: str, options: Options) -> Result:
    """It starts from the job without the agent, so twice is the same as once, and a newer run upgrades."""
    for name in options.variables:
        if earlier.WIRING.fullmatch(name) and not name.endswith("APP_ADDRESS"):
            raise RefusalError(f"--set: {name} must match the job's ports.", "Leave it out: inject sets it.")
    images = [image for inspection in options.inspect for image in read_inspection(inspection)]
    given = _open(text)
    original = _restored(given)
    requests = _requests(given, original, options)

    # Only a group that gets the agent may change, and that is known only once its ports are in one place.
    file = _after(original, requests, moves.network_to_group)
    groups = _groups(file, requests)
    notes_of_the_rest = []
    for group in groups:
        if not find_routes(group):
            notes_of_the_rest += group.notes
            del requests[group.stanza.label]
    if not requests:
        raise _nothing_to_drain(notes_of_the_rest)
    if len(requests) < len(groups):
        file = _after(original, requests, moves.network_to_group)
    file = _after(file, requests, lambda group: moves.services_to_group(group, _services(group)))
    file = _after(file, requests, lambda group: moves.check_restart_to_checks(_services(group)))

    changes: list[Change] = []
    groups = _groups(file, requests)
    for group in groups:
        request = requests[group.stanza.label]
        image = _image_of(group, images, request.before.image, is_alone=len(groups) == 1)
        changes += sidecar.add(group, find_routes(group), request.options, image, request.before)
    notes = [note for group in groups for note in group.notes] + notes_of_the_rest
    if taken := sorted({name for group in groups for name in group.defaults_taken}):
        notes.append(
            f"The result depends on the default of {', '.join(taken)}. To run the job with another value, "
            "inject what `nomad job run -output -var ... FILE` prints instead."
        )
    return Result(file.changed(changes).text, notes)


def uninject(text: str) -> Result:
    original = _restored(_open(text))
    for job in original.jobs:
        for group in job.all("group"):
            _refuse_an_agent_added_by_hand(group)
    return Result(
        original.text, ["The job has no agent, so nothing changed."] if original.text == text else []
    )


def _open(text: str) -> JobFile:
    return JsonFile(text) if text.lstrip().startswith("{") else HclFile(text)


def _restored(given: JobFile) -> JobFile:
    original = given.restored()
    if original is not given:
        later_edits.refuse_to_lose(given, original)
    return original


def _service_job(file: JobFile) -> Stanza:
    if len(file.jobs) != 1:
        raise RefusalError(f"The file has {len(file.jobs)} job blocks.", "Pass one Nomad job at a time.")
    (job,) = file.jobs
    if job.text("type") in ("batch", "sysbatch"):
        raise RefusalError("A batch job runs to its end, and has no clients to drain.", "Run it as it is.")
    _refuse_dynamic_blocks(job.children)
    for task in job.all("task"):
        raise RefusalError(f'Task "{task.label}" is in no group.', LET_NOMAD_READ_IT)
    if len({group.label for group in job.all("group")}) < len(job.all("group")):
        raise RefusalError("Two groups have the same name.", "Give each group a name of its own.")
    return job


def _requests(given: JobFile, original: JobFile, options: Options) -> dict[str, _Request]:
    """Choose the groups. With --app they are those that have the task, and those that had an agent."""
    groups = _service_job(original).all("group")
    names = {group.label: [task.label for task in group.all("task")] for group in groups}
    if options.app and not any(options.app in some for some in names.values()):
        choices = ", ".join(dict.fromkeys(name for some in names.values() for name in some))
        raise RefusalError(f'--app: the job has no task "{options.app}".', f"Choose one of: {choices}.")
    injected = {group.label: group for job in given.jobs for group in job.all("group")}
    befores = {group.label: earlier.read(injected[group.label], group) for group in groups}
    is_limited = options.app or any(before and before.app for before in befores.values())
    requests = {}
    for group in groups:
        before = befores[group.label]
        if is_limited and not before and options.app not in names[group.label]:
            continue
        _refuse_dynamic_blocks(group.walk())
        if _may_have_clients(group):
            _refuse_an_agent_added_by_hand(group)
            before = before or earlier.Earlier()
            requests[group.label] = _Request(before.with_new(options, names[group.label]), before)
    return requests


def _refuse_dynamic_blocks(blocks: Iterable[Stanza]) -> None:
    for block in blocks:
        if block.kind == "dynamic" and block.label in _BLOCKS_OF_THE_WIRING:
            raise RefusalError(f'The block `dynamic "{block.label}"` is computed.', LET_NOMAD_READ_IT)


def _may_have_clients(group: Stanza) -> bool:
    has_a_task = any("kind" not in task for task in group.all("task"))
    return has_a_task and any(each.kind in ("port", "service") for each in group.walk())


def _groups(file: JobFile, requests: dict[str, _Request]) -> list[Group]:
    (job,) = file.jobs
    chosen = (group for group in job.all("group") if group.label in requests)
    return [Group(job, group, requests[group.label].options.app) for group in chosen]


def _after(
    file: JobFile, requests: dict[str, _Request], step: Callable[[Group], Iterable[Change]]
) -> JobFile:
    changes = [change for group in _groups(file, requests) for change in step(group)]
    return file.changed(changes) if changes else file


def _services(group: Group) -> list[Stanza]:
    return [service for route in find_routes(group) for service in route.services]


def _image_of(
    group: Group, images: list[ImageCommand], saved: ImageCommand | None, is_alone: bool
) -> ImageCommand | None:
    if group.driver != "docker":
        return None
    name = group.config.text("image")
    is_computed = name is None or "${" in name or bool(group.config.variables("image"))
    found = next((image for image in images if image.is_for(name)), None)
    if not found and len(images) == 1 and is_computed and (is_alone or name is None):
        found = images[0]
    if not found and saved and (is_computed or saved.is_for(name)):
        return saved
    if not found and images and is_alone:
        raise group.refusal(
            f"--inspect does not describe the app's image, {name or 'which is computed'}.",
            "Inspect that image, and no other.",
        )
    return found


def _nothing_to_drain(notes: list[str]) -> RefusalError:
    if notes:
        return RefusalError("The agent could drain no port of this job.", notes[0], notes[1:])
    return RefusalError(
        "No group has a task with a port.", "If clients connect to it, declare the port in its network block."
    )


def _refuse_an_agent_added_by_hand(group: Stanza) -> None:
    for task in group.all("task"):
        if task.label in tasks.NAMES or "DRAIN_APP_ADDRESS" in task.mapping("env"):
            raise RefusalError(
                f'Group "{group.label}": task "{task.label}" runs an agent that inject did not add.',
                "It keeps working as it is. To upgrade it, change only the agent's image.",
            )
