# The two roles that cluster.yaml names, for CloudFormation. This file has not been deployed to AWS.
#   aws cloudformation deploy --template-file cluster-iam.yaml --stack-name nlo \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=my-bucket
# The role that Ray's launcher would make for the head lacks iam:PassRole, so it cannot start a worker that has a role.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Bucket: {Type: String, Description: The bucket that holds the corpus and the runs.}
Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - {"Fn::Sub": "arn:aws:s3:::${Bucket}"}
              - {"Fn::Sub": "arn:aws:s3:::${Bucket}/*"}
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "ec2:*", Resource: "*"}
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
              # cluster.yaml names the nodes' image by a public parameter.
              - {Effect: Allow, Action: "ssm:GetParameters", Resource: "arn:aws:ssm:*::parameter/aws/service/*"}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: nlo-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: nlo-worker, Roles: [{Ref: WorkerRole}]}
