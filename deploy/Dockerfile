# Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t spantriage .

FROM python:3.15-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY collector collector
COPY processors processors
COPY exporters exporters
COPY evaluators evaluators
RUN python -m venv /opt/spantriage \
    && /opt/spantriage/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin spantriage \
    && install -d -o spantriage -g spantriage -m 0700 /var/lib/spantriage
COPY --from=build /opt/spantriage /opt/spantriage
COPY deploy/config.yaml /etc/spantriage/config.yaml
# With XDG_STATE_HOME, the default storage directory is the volume, whichever config is mounted.
# The user has no home directory, so the price table is cached there too.
ENV PATH=/opt/spantriage/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    XDG_CACHE_HOME=/var/lib/spantriage/cache
USER 10001:10001
VOLUME /var/lib/spantriage
EXPOSE 4317 4318 4319 13133
HEALTHCHECK --start-period=30s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('localhost', 13133); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["spantriage"]
CMD ["run", "--config", "/etc/spantriage/config.yaml"]
