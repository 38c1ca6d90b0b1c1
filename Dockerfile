# Any Debian-like base with Python 3.14 or later, venv and useradd will do.
ARG BASE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE} AS build
COPY . /src
RUN python3 -m venv /opt/sapper \
    && /opt/sapper/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/sapper --no-create-home sapper \
    && install -d -o sapper -g sapper -m 750 /var/lib/sapper /var/cache/sapper /run/sapper
COPY --from=build /opt/sapper /opt/sapper
ENV PATH=/opt/sapper/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/sapper \
    XDG_CACHE_HOME=/var/cache/sapper \
    SAPPER_STATE_DIR=/var/lib/sapper \
    SAPPER_ADDRESS=ipc:///run/sapper/link
USER 10001:10001
WORKDIR /var/lib/sapper
# Compiles the kernels now, so that a container on the same kind of processor starts in seconds.
RUN sapper simulate /tmp/lane.npz --length-m 10 && sapper detect /tmp/lane.npz && rm /tmp/lane.*
VOLUME /var/lib/sapper
HEALTHCHECK --interval=10s --timeout=8s --start-period=300s CMD ["sapper", "status"]
ENTRYPOINT ["sapper"]
CMD ["run"]
