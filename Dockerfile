# The image of every node in rayjob.yaml. It has not been built. Its tag must name the Ray of constraints.txt.
FROM rayproject/ray:2.61.0-py311-gpu
RUN sudo apt-get update -q && sudo apt-get install -qy build-essential cmake
COPY . /tmp/nlo
RUN pip install --no-cache-dir --constraint /tmp/nlo/constraints.txt "/tmp/nlo[hub]"
