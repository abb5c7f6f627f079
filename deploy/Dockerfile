# One image for Ray's nodes and for the server, which must all have the same Planray and the same tools.
#   docker build -f deploy/Dockerfile -t planray:0.2.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY actors actors
COPY api api
COPY contracts contracts
COPY observability observability
COPY runtime runtime
COPY specialists specialists
RUN python -m venv /opt/planray && /opt/planray/bin/pip install --no-cache-dir -c constraints.txt '.[postgres]'

FROM python:3.11-slim
# KubeRay's probes call wget. Its start command may run in a login shell, which resets PATH.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/* \
    && echo 'PATH=/opt/planray/bin:$PATH' > /etc/profile.d/planray.sh \
    && useradd --create-home --uid 1000 planray \
    && install -d -o planray -g planray -m 700 /data /app
COPY --from=build /opt/planray /opt/planray
WORKDIR /app
# Put your own tools and settings here, and install what they import above.
COPY --chown=1000:1000 examples/licences examples/licences
COPY --chown=1000:1000 deploy/planray.toml deploy/planray.toml
COPY --chown=1000:1000 deploy/postgresql/planray.toml deploy/postgresql/planray.toml
ENV PATH=/opt/planray/bin:$PATH PLANRAY_HOME=/data RAY_USAGE_STATS_ENABLED=0
USER 1000:1000
EXPOSE 8000
CMD ["planray", "serve", "--host", "0.0.0.0", "--tools", "examples/licences/tools.py"]
