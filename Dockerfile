FROM python:3.13-slim AS build
RUN python -m venv /opt/sayso
WORKDIR /source
COPY requirements.txt .
RUN /opt/sayso/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
# For attachments in S3, build with --build-arg EXTRAS=server,s3
ARG EXTRAS=server
RUN /opt/sayso/bin/pip install --no-cache-dir --constraint requirements.txt ".[$EXTRAS]"

FROM python:3.13-slim
COPY --from=build /opt/sayso /opt/sayso
RUN useradd --uid 10001 --home-dir /data sayso && install --directory --owner sayso --mode 700 /data
ENV PATH=/opt/sayso/bin:$PATH SAYSO_DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0"]
