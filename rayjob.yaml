# A training job for KubeRay: a CPU head, and GPU workers that come and go with the work.
# docs/clusters.md says what to change first. This file has not been applied to a Kubernetes cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nlo-train
spec:
  entrypoint: >-
    python -m ray_jobs train s3://my-bucket/sentences.txt --out s3://my-bucket/runs/first
    --tracking-uri http://mlflow:5000 --preset gpu --workers 4
    --set compute.device=cuda --set compute.gan_workers=1 --set compute.wait_seconds=1200
  backoffLimit: 2  # a new cluster resumes the run from its last checkpoint
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 600  # longer than the pause between two stages
    headGroupSpec:
      rayStartParams: {num-cpus: "4"}
      template:
        spec:
          serviceAccountName: nlo  # with access to the bucket
          containers:
            - name: ray-head
              image: &image my-registry/nlo:latest  # built from the Dockerfile
              resources:
                requests: &head {cpu: "8", memory: 30Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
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
                volumeMounts:
                  - {name: cache, mountPath: /cache}
                resources:
                  requests: &worker {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                  limits: *worker
            volumes:
              - {name: cache, emptyDir: {sizeLimit: 100Gi}}
