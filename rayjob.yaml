# A training job for KubeRay 1.6 or later: a CPU head, a pod of GPUs that comes and goes with the work, and an MLflow server.
# docs/clusters.md says what to change first. This file has not been applied to a Kubernetes cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nlo
  annotations: {}  # give it access to the bucket; on EKS, with eks.amazonaws.com/role-arn
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}  # the database, the reports and every logged model
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate}  # only one server may have the SQLite file open
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      enableServiceLinks: false  # or Kubernetes sets MLFLOW_PORT to an address, and MLflow reads that variable
      securityContext: {fsGroup: 100}  # the group of the image's user, so that it can write to the volume
      containers:
        - name: mlflow
          image: my-registry/nlo:latest  # built from the Dockerfile
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            - --backend-store-uri=sqlite:////mlflow/mlflow.db
            - --artifacts-destination=/mlflow/artifacts
            # It refuses any other Host header. The last two are for `kubectl port-forward`.
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
          env:
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          volumeMounts:
            - {name: store, mountPath: /mlflow}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: mlflow}
---
# The server has no authentication, so any pod that can reach this service can read and change its runs.
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports: [{port: 5000}]
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nlo-train
spec:
  entrypoint: >-
    python -m ray_jobs train s3://my-bucket/sentences.txt --out s3://my-bucket/runs/first
    --tracking-uri http://mlflow:5000 --preset gpu
    --set compute.device=cuda --set compute.gpus=4 --set compute.wait_seconds=1200
  backoffLimit: 2  # a new cluster resumes the run from its last checkpoint
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray's head does not start without a token, and this has KubeRay make one
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 600  # longer than the pause between two stages
    headGroupSpec:
      rayStartParams: {num-cpus: "4"}
      template:
        spec:
          serviceAccountName: nlo
          containers:
            - name: ray-head
              image: &image my-registry/nlo:latest
              resources:
                requests: &head {cpu: "8", memory: 30Gi}
                limits: *head
    workerGroupSpecs:
      # One pod with four GPUs. Between nodes, exchanging a decoder's gradients takes longer than computing them.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: nlo
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                env:
                  - {name: NLO_CACHE_DIR, value: /cache}
                  - {name: NLO_CACHE_GB, value: "80"}
                  - {name: RAY_idle_worker_killing_time_threshold_ms, value: "30000"}
                volumeMounts:
                  - {name: cache, mountPath: /cache}
                resources:
                  requests: &worker {cpu: "40", memory: 160Gi, nvidia.com/gpu: "4"}
                  limits: *worker
            volumes:
              - {name: cache, emptyDir: {sizeLimit: 100Gi}}
