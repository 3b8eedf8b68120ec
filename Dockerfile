# Opens kbench's tour in JupyterLab, on amd64 or arm64. docs/start/installing.md has the commands.
FROM debian:bookworm-slim

# nvcc needs g++, and PyTorch extensions need Python's headers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/kbench/bin:$PATH LANG=C.UTF-8

# The tour needs PyTorch. Its CPU build is enough, and is several gigabytes smaller.
RUN python3 -m venv /opt/kbench \
    && pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0

COPY . /usr/src/kbench
RUN pip install --no-cache-dir "/usr/src/kbench[triton,nvcc,cuda13,numba]"

# Anyone may write to the home folder, so that `docker run --user` can match the owner of a mounted one.
RUN useradd --uid 1000 --shell /bin/bash kbench && install -d -m 1777 -o kbench /home/kbench /home/kbench/work
ENV HOME=/home/kbench USER=kbench SHELL=/bin/bash
USER kbench
WORKDIR /home/kbench/work

# JupyterLab makes up a token, and prints an address that holds it.
EXPOSE 8888
CMD ["kbench", "lab", "--folder=/home/kbench", "--ip=0.0.0.0", "--no-browser"]
