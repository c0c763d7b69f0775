apiVersion: v2
name: clustertrace
description: Traces multi-node GPU training jobs into one timeline each
type: application
version: 0.1.0
appVersion: 0.1.0
