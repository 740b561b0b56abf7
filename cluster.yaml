# A cluster on AWS for Ray's launcher: a CPU head, and a node of four GPUs that comes and goes with the work.
# docs/clusters.md says what to do first; cluster-iam.yaml makes the two profiles. This file has not been launched on a cloud.
cluster_name: nlo
auth_mode: token
max_workers: 1
idle_timeout_minutes: 10  # longer than the pause between two stages

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # Reads the corpus, drives jobs, runs the light Ray Data tasks and serves MLflow.
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: nlo-head}
      # Ubuntu 24.04 with NVIDIA's driver. Ray's default image is Ubuntu 18.04, which is too old for PyTorch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
    resources: {CPU: 4}
  gpu:
    # Four A10Gs on one node. Between nodes, exchanging a decoder's gradients takes longer than computing them.
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *image
      IamInstanceProfile: {Name: nlo-worker}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
    resources: {CPU: 48, GPU: 4}
    min_workers: 0
    max_workers: 1

file_mounts:
  ~/nlo: .
cluster_synced_files: []
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - >-
    sudo apt-get update -q && sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qy
    build-essential cmake libboost-program-options-dev libboost-system-dev libboost-thread-dev libboost-test-dev
    zlib1g-dev libbz2-dev liblzma-dev python3-dev python3-venv
  - make -C ~/nlo install lmplz
  - ~/nlo/.venv/bin/pip install --constraint ~/nlo/constraints.txt --editable "$HOME/nlo[hub]"
  - grep -q nlo/.venv ~/.bashrc || echo 'export PATH="$HOME/nlo/.venv/bin:$PATH"' >> ~/.bashrc

head_start_ray_commands:
  # Only a job's driver logs, and it runs here. So the server, which has no authentication, keeps to loopback.
  - >-
    mkdir -p ~/mlflow && (curl --silent --fail http://127.0.0.1:5000/health ||
    (setsid nohup mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri "sqlite:///$HOME/mlflow/mlflow.db" --artifacts-destination "$HOME/mlflow/artifacts"
    > ~/mlflow/server.log 2>&1 < /dev/null &))
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; NLO_CACHE_GB=80 RAY_idle_worker_killing_time_threshold_ms=30000
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
