FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
# pip compiles the modules, which the user below could not write.
RUN python -m venv /opt/tilewright \
 && /opt/tilewright/bin/pip install --no-cache-dir --constraint constraints.txt ".[cluster]"

FROM python:3.11-slim-bookworm
# The cpu target compiles its kernels where it runs.
RUN apt-get update --quiet \
 && apt-get install --quiet --yes --no-install-recommends gcc libc6-dev \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home tilewright \
 && install --directory --owner tilewright /data
COPY --from=build /opt/tilewright /opt/tilewright
ENV PATH=/opt/tilewright/bin:$PATH TILEWRIGHT_HOME=/data
USER 10001
WORKDIR /home/tilewright
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
# It refuses to start unless TILEWRIGHT_TOKEN is set.
CMD ["tilewright", "serve", "--host", "0.0.0.0", "--port", "8000"]
