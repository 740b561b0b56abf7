# The image of every pod in rayjob.yaml. It has not been built.
#   docker build --build-arg NLO_COMMIT=$(git rev-parse HEAD) --tag my-registry/nlo .
# The base's tag must name the Ray of constraints.txt, and the CUDA that its torch is built for.
FROM rayproject/ray:2.61.0-py311-cu130
RUN sudo apt-get update -q && sudo apt-get install -qy build-essential cmake
COPY . /tmp/nlo
RUN pip install --no-cache-dir --constraint /tmp/nlo/constraints.txt "/tmp/nlo[hub]"
ARG NLO_COMMIT
ENV NLO_COMMIT=$NLO_COMMIT
