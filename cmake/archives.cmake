# The pinned sources of the libraries that CMake can build for Lockstep. As a script, this downloads
# all of them, for a machine that cannot:
#
#   cmake -DLOCKSTEP_ARCHIVES=archives -P cmake/archives.cmake

function(pin name file sha256 url)
  set(${name}_archive ${file} PARENT_SCOPE)
  set(${name}_sha256 ${sha256} PARENT_SCOPE)
  set(${name}_url ${url} PARENT_SCOPE)
  if(CMAKE_SCRIPT_MODE_FILE)
    message(STATUS ${file})
    file(DOWNLOAD ${url} ${LOCKSTEP_ARCHIVES}/${file} EXPECTED_HASH SHA256=${sha256} TLS_VERIFY ON)
  endif()
endfunction()

if(NOT LOCKSTEP_ARCHIVES)
  message(FATAL_ERROR "Name a directory with -DLOCKSTEP_ARCHIVES=DIRECTORY, before -P")
endif()

pin(hwloc hwloc-2.12.0.tar.bz2 06a0a2bdc0a5714e839164683846a0e936a896213758e9d37e49e232b89c58d4
  https://download.open-mpi.org/release/hwloc/v2.12/hwloc-2.12.0.tar.bz2)
pin(jansson jansson-2.14.tar.gz c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b
  https://github.com/akheron/jansson/archive/v2.14.tar.gz)
pin(lzf liblzf-3.6.tar.gz 9c5de01f7b9ccae40c3f619d26a7abec9986c06c36d260c179cedd04b89fb46a
  https://dist.schmorp.de/liblzf/liblzf-3.6.tar.gz)
pin(sleef sleef-3.6.1.tar.gz 441dcf98c0f22e5d5e553d007f3b93e89eb58e4c66e340da8af5e7f67d1dc24c
  https://github.com/shibatch/sleef/archive/refs/tags/3.6.1.tar.gz)
pin(yaml libyaml-0.2.5.tar.gz fa240dbf262be053f3898006d502d514936c818e422afdcf33921c63bed9bf2e
  https://github.com/yaml/libyaml/archive/refs/tags/0.2.5.tar.gz)

# Debian's editions, which leave out LAPACK and the files for Windows.
pin(openblas openblas-0.3.29+ds.tar.xz eb691e2cff83799400da22aa6ab93ebaa346ad317fea578b7ae119e226ce1b01
  https://snapshot.debian.org/file/9b3f6f849e8e8057b75e333a828cb2deccd668cf)
pin(z zlib-1.3.1+dfsg.tar.gz 60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb
  https://snapshot.debian.org/file/3b19b81105d3436095134a648c521b678905eaac)
