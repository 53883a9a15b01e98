# An image that names its own stop signal, as nginx's does.
ARG AGENT_IMAGE=localhost/drain-agent:test
FROM ${AGENT_IMAGE}
STOPSIGNAL SIGQUIT
