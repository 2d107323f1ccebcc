# docker compose -f docker/docker-compose.yml run --rm cpu
name: spectralmc

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-service: &service
  init: true
  # Data loaders' workers pass their batches through shared memory.
  shm_size: 1gb
  volumes:
    - kernels:/var/cache/spectralmc

services:
  cpu:
    <<: *service
    build:
      <<: *build
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
    command: [pytest, -m, not (toolchains or models or manual), --device, cpu]

  cuda:
    <<: *service
    build:
      <<: *build
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cu130
    command: [pytest, -m, not (toolchains or models or manual), --device, cuda, --require-gpu]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]

  rocm:
    <<: *service
    build:
      <<: *build
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/rocm7.2
    command: [pytest, -m, not (toolchains or models or manual), --device, rocm, --require-gpu]
    devices:
      - /dev/kfd
      - /dev/dri
    # The host's group that owns /dev/kfd, whose number differs between hosts.
    group_add:
      - ${RENDER_GROUP:-video}

volumes:
  kernels:
