apiVersion: v2
name: latentwatch
description: An online out-of-distribution monitor for models in production
version: 0.2.0
appVersion: 0.2.0
