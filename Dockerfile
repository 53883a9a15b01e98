FROM python:3.13-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# One image runs as the agent and as the controller.
COPY requirements.txt requirements-controller.txt requirements-dev.txt ./
RUN python -m venv --without-pip /opt/drain-agent \
 && pip --python /opt/drain-agent install --no-compile --no-deps --only-binary :all: -r requirements-controller.txt \
 && grep == requirements-dev.txt > build-pins.txt \
 && pip install -c build-pins.txt hatchling

COPY pyproject.toml README.md LICENSE ./
COPY agent agent
RUN pip wheel --no-build-isolation --no-deps --wheel-dir dist . \
 && pip --python /opt/drain-agent install --no-compile --no-deps dist/*.whl \
 && pip --python /opt/drain-agent check \
 && python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/drain-agent/lib

FROM python:3.13-slim
# The base image ships no bytecode, and on a read-only root every hook would compile its imports afresh.
RUN python -m compileall -q -j 0 -x /site-packages/ /usr/local/lib/python3.13
COPY --from=build /opt/drain-agent /opt/drain-agent
ENV PATH=/opt/drain-agent/bin:$PATH
# A user other than root gets the container's capabilities only from a program that is marked with them.
# So transparent mode has a command of its own, on a marked copy of the interpreter, and drain-agent
# gains nothing. The mark is what `setcap cap_net_admin,cap_net_raw=p` writes: permitted but not in
# force, so the copy also starts in a container that has only one of the two.
RUN cd /opt/drain-agent/bin \
 && cp -L python python-transparent \
 && python -c "import os, struct; os.setxattr('python-transparent', 'security.capability', struct.pack('<5I', 0x02000000, 1 << 12 | 1 << 13, 0, 0, 0))" \
 && sed '1c #!/opt/drain-agent/bin/python-transparent' drain-agent > drain-agent-transparent \
 && chmod 755 drain-agent-transparent \
 && drain-agent-transparent --version
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 7711
ENTRYPOINT ["drain-agent"]
CMD ["run"]
