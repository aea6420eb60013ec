# Read by deploy/package, which stages the files. Only roced's own directories are listed, since an .rpm
# must not claim the system's.
name: roced
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
maintainer: The roced project
description: |
  RoCEv2 network card in software
  roced speaks RoCEv2 on an ordinary Ethernet interface, to an RDMA card, an FPGA
  or another roced. Unmodified verbs programs run on it with no kernel module.
suggests: [perftest]
contents:
  - {expand: true, src: "${STAGE}/usr/bin/roced", dst: /usr/bin/roced}
  - {expand: true, src: "${STAGE}/usr/lib", dst: /usr/lib}
  - {expand: true, src: "${STAGE}/usr/share", dst: /usr/share}
  - {type: dir, dst: /etc/roced}
  - {type: dir, dst: /usr/lib/roced}
  - {type: dir, dst: /usr/share/roced}
  - {type: dir, dst: /usr/share/doc/roced}
scripts:
  postinstall: deploy/postinstall
  preremove: deploy/preremove
  postremove: deploy/postremove
overrides:
  deb:
    depends: ["libc6 (>= 2.34)"]
  rpm:
    depends: ["glibc >= 2.34"]
