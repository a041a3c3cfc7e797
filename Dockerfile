# docker build --target cpu .   or   docker build --target cuda .
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE} AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 COVERSLIP_HOME=/data/home HF_HOME=/data/models TORCH_HOME=/data/models/torch
RUN useradd --create-home --uid 10001 coverslip && install -d -o coverslip -g coverslip /data
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["coverslip"]
CMD ["serve", "--host", "0.0.0.0"]

# torch's default wheels bring CUDA with them. Compiling an encoder for the GPU needs a C compiler.
FROM base AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install torch torchvision
RUN --mount=target=/source pip install "/source[radiomics,scale,sso]"
USER 10001

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install torch torchvision --index-url "$TORCH_INDEX"
RUN --mount=target=/source pip install "/source[radiomics,scale,sso]"
USER 10001
