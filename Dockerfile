FROM python:3.13-slim

ENV PIPEBEAT_HOME=/var/lib/pipebeat PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN useradd --uid 10001 --create-home pipebeat && install -d -o pipebeat -g pipebeat -m 700 "$PIPEBEAT_HOME"

# A layer of their own, so that a change to the code does not install them again.
COPY requirements.txt requirements-dev.txt /src/
RUN pip install --requirement /src/requirements.txt
COPY . /src
RUN pip install --constraint /src/requirements-dev.txt "/src[mysql,s3,sftp]"

USER 10001
WORKDIR /home/pipebeat
EXPOSE 8000
ENTRYPOINT ["pipebeat"]
CMD ["--help"]
