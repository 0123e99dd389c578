# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up --build
services:
  latentwatch:
    image: latentwatch:gpu
    build: {target: gpu}
    environment:
      LATENTWATCH_DEVICE: cuda  # so that a missing GPU is an error
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
