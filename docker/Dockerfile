# From the repository's root:
#   docker build -f docker/Dockerfile -t latentwatch .
#   docker build -f docker/Dockerfile -t latentwatch:gpu --target gpu .
# docs/containers.md describes the arguments.

ARG BASE=python:3.11.14-slim-bookworm

# This is empty unless `--build-context wheels=DIR` replaces it with a folder that holds a wheel of torch.
FROM scratch AS wheels

FROM ${BASE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# With redis-server, the image also runs by itself. Debian drops old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 latentwatch \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/latentwatch --no-create-home latentwatch \
    && install -d -o 10001 -g 10001 /var/lib/latentwatch /var/lib/latentwatch/models
COPY constraints.txt /src/
ENV LATENTWATCH_HOST=0.0.0.0 \
    LATENTWATCH_MODELS=/var/lib/latentwatch/models \
    LATENTWATCH_STATE=/var/lib/latentwatch/state \
    NUMBA_CACHE_DIR=/var/lib/latentwatch/cache
WORKDIR /var/lib/latentwatch
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.getenv('LATENTWATCH_PORT', 8000))); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "latentwatch"]
CMD ["serve"]

FROM base AS source
COPY pyproject.toml README.md LICENSE /src/
COPY app /src/app
ARG EXTRAS=""
# pip only warns about an extra that does not exist.
RUN for extra in $(echo "$EXTRAS" | tr , ' '); do \
        grep -q "^$extra = \[" /src/pyproject.toml || { echo "latentwatch has no extra '$extra'" >&2; exit 1; }; \
    done \
    && pip wheel --no-deps --wheel-dir /dist /src \
    && echo "$(ls /dist/*.whl)${EXTRAS:+[$EXTRAS]}" > /dist/requirements.txt

# PyPI's torch brings CUDA and Triton with it; the host provides only the driver. Triton needs a C compiler.
FROM base AS gpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --constraint /src/constraints.txt torch
RUN --mount=type=bind,from=source,source=/dist,target=/dist \
    pip install --constraint /src/constraints.txt --requirement /dist/requirements.txt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM base AS installed
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/cpu"
# hadolint ignore=SC2086
RUN --mount=type=bind,from=wheels,target=/wheels \
    pip install --constraint /src/constraints.txt --no-deps --find-links /wheels $TORCH_SOURCE torch
RUN --mount=type=bind,from=source,source=/dist,target=/dist \
    pip install --constraint /src/constraints.txt --requirement /dist/requirements.txt

FROM installed AS demo
# Only for the table of diamonds in it.
RUN pip install --no-deps plotnine==0.15.9
COPY docker/demo_traffic.py /src/
USER 10001:10001
HEALTHCHECK NONE
ENTRYPOINT ["tini", "--", "python", "/src/demo_traffic.py"]

FROM installed AS cpu
USER 10001:10001
