apiVersion: v2
name: latentwatch
description: An online out-of-distribution monitor for models in production
version: 0.1.0
appVersion: 0.1.0
