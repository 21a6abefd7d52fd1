# The command and the Python package for CPUs, on conda-forge's libraries. In the source tree:
#
#   rattler-build build --recipe packaging/conda

package:
  name: lockstep
  version: 0.1.0

source:
  path: ../..

build:
  string: mpi_${{ mpi }}_h${{ hash }}_0
  script:
    content: python -m pip install . --no-deps --no-build-isolation
    env:
      SKBUILD_CMAKE_DEFINE: LOCKSTEP_TESTS=OFF;LOCKSTEP_CUDA=OFF;LOCKSTEP_FETCH=none

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
  host:
    - ${{ mpi }}
    - dlpack
    - hdf5 * mpi_${{ mpi }}_*
    - jansson
    - libhwloc
    - libiconv
    - libjpeg-turbo
    - liblzf
    - libpng
    - libzip
    - openblas * pthreads_*
    - pip
    - python
    - scikit-build-core
    - sleef
    - yaml
    - zlib
  run:
    - cffi >=1.15
    - libopenblas * pthreads_*
    - numpy >=1.22
    - python

tests:
  - python:
      imports: [lockstep]
  - script:
      content: mpiexec -n 2 lockstep doctor | grep correct
      env: # for Open MPI in a container
        OMPI_ALLOW_RUN_AS_ROOT: "1"
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1"
        PRTE_MCA_rmaps_default_mapping_policy: ":oversubscribe"

about:
  summary: Data-parallel training of neural networks
  license: Apache-2.0
  license_file: LICENSE
