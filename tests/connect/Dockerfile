# The sample app, in an image that has only a CMD. The agent's image has all that the app needs.
ARG AGENT_IMAGE=localhost/drain-agent:test
FROM ${AGENT_IMAGE}
COPY app.py /
ARG VERSION
ENV VERSION=${VERSION}
ENTRYPOINT []
# Nomad must leave these variables to the shell.
CMD ["sh", "-c", "exec python /app.py --host 0.0.0.0 --port ${PORT:-8080} --port 9090 --shutdown-seconds 2 --name v${VERSION}-${NOMAD_ALLOC_ID}"]
