# From the checkout: docker build -f deploy/Dockerfile -t voice-server .
FROM python:3.11-slim-bookworm

# Debian keeps only its newest builds, so a pinned one would soon not install.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home voice \
    && install -d -o voice /data /models

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres,sip,twilio]"

ENV VOICE_SERVER_HOST=0.0.0.0 \
    VOICE_SERVER_DATA_DIR=/data \
    VOICE_SERVER_CACHE_DIR=/models \
    VOICE_SERVER_MEDIA_PORTS=40000-40099 \
    VOICE_SERVER_LOG_FORMAT=json
USER 10001
WORKDIR /agent
VOLUME ["/data", "/models"]
EXPOSE 8000 40000-40099/udp
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["voice-server"]
CMD ["serve", "agent.py"]
