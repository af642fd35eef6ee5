# From the root of the repository: docker build -f docker/Dockerfile -t lshknn .
FROM python:3.11-slim AS build
COPY pyproject.toml README.md /source/
COPY lshknn /source/lshknn
COPY api /source/api
RUN python -m venv /opt/lshknn && /opt/lshknn/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/lshknn /opt/lshknn
RUN install -d -o 1000 -g 1000 /data
USER 1000:1000
WORKDIR /data
VOLUME /data
# The kernels are compiled for the CPU that they run on, so they are cached in the volume, not in the image.
ENV PATH=/opt/lshknn/bin:$PATH \
    NUMBA_CACHE_DIR=/data/kernels \
    LSHKNN_STORE=/data/store \
    LSHKNN_HOST=0.0.0.0 \
    LSHKNN_PORT=8000 \
    LSHKNN_API_KEY_FILE=/data/api-key
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=120s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"LSHKNN_PORT\"]}/ready')"]
ENTRYPOINT ["lshknn"]
CMD ["serve"]
