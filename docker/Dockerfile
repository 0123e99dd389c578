# From the repository's root:
#   docker build -f docker/Dockerfile -t latentwatch .
#   docker build -f docker/Dockerfile -t latentwatch:gpu --target gpu .

FROM python:3.11.14-slim-bookworm AS base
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
RUN pip wheel --no-deps --wheel-dir /wheels /src

# PyPI's torch brings CUDA and Triton with it; the host provides only the driver. Triton needs a C compiler.
FROM base AS gpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --constraint /src/constraints.txt torch
RUN --mount=from=source,source=/wheels,target=/wheels pip install --constraint /src/constraints.txt /wheels/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM base AS installed
RUN pip install --constraint /src/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=from=source,source=/wheels,target=/wheels pip install --constraint /src/constraints.txt /wheels/*.whl

FROM installed AS demo
# Only for the table of diamonds in it.
RUN pip install --no-deps plotnine==0.15.9
COPY docker/demo_traffic.py /src/
USER 10001:10001
HEALTHCHECK NONE
ENTRYPOINT ["tini", "--", "python", "/src/demo_traffic.py"]

FROM installed AS cpu
USER 10001:10001
