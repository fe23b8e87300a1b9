namespace: pcmk_restart
name: cluster
version: 0.3.0
description: Restart Pacemaker resources and bundles one replica at a time, without an outage
readme: README.md
authors: [The pcmk-restart project]
license: [Apache-2.0]
tags: [linux, pacemaker, cluster]
