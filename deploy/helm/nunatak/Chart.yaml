apiVersion: v2
name: nunatak
description: An Apache Iceberg REST catalog
type: application
version: 0.1.0
appVersion: 0.1.0
# The image has no shell, so the pause before a stop needs the `sleep` action of 1.30.
kubeVersion: ">=1.30.0-0"
