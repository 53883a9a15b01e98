# What tests/support/app.py needs. The tests mount the scripts from a ConfigMap.
ARG AGENT_IMAGE=localhost/drain-agent:test
FROM ${AGENT_IMAGE}
USER root
COPY requirements.txt /tmp/
RUN pip --python /opt/drain-agent install --no-cache-dir --no-deps -r /tmp/requirements.txt
USER 65532:65532
ENTRYPOINT ["python"]
# Helm's starter chart cannot give a command.
CMD ["/app/serve.py"]
