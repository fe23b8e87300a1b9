# packaging/build fills the source folder, and defines package_version.

# These are set so that the package is the same wherever it is built, and installs on RHEL 8 and SLES 15.
%global _binary_payload w9.gzdio
%global _buildhost localhost
%global __os_install_post %{nil}
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global home /usr/share/pcmk-restart
%global stand_ins pacemaker_mutex_restart_bundle.sh pacemaker_restart_bundle.sh pacemaker_wait_bundle.sh

Name: pcmk-restart
Version: %{package_version}
Release: 1
Summary: Rolling restarts for Pacemaker clusters
# The bundled click has the BSD licence.
License: Apache-2.0 AND BSD-3-Clause
BuildArch: noarch
AutoReqProv: no
Requires: coreutils
Requires: pacemaker-cli >= 2.0.3
# One of the Pythons that the launcher tries, with lxml and PyYAML under RHEL's or SUSE's names.
Requires: ((python3 >= 3.9 and python3-lxml and (python3-pyyaml or python3-PyYAML)) or (python3.12-lxml and python3.12-pyyaml) or (python3.11-lxml and python3.11-pyyaml) or (python311-lxml and python311-PyYAML) or (python39-lxml and python39-pyyaml))
Requires(preun): findutils
%include %{_sourcedir}/provides

%description
pcmk-restart restarts Pacemaker resources and bundles one replica at a time,
and verifies each replica before it stops the next. It also rolls out changed
definitions, moves a primary, and drains a node for maintenance.

It has no daemon, and keeps its state in the CIB.

%install
cd %{_sourcedir}
share=%{buildroot}/usr/share
install -d %{buildroot}/etc/pcmk-restart %{buildroot}/usr/bin $share/doc $share/man/man1
install -D -m 755 launcher %{buildroot}%{home}/launcher
install -D -m 755 -t %{buildroot}/usr/lib/ocf/resource.d/pcmk-restart ocf/observer
cp -R python %{buildroot}%{home}
cp -R doc $share/doc/pcmk-restart
install -D -m 644 LICENSE $share/licenses/pcmk-restart/LICENSE
install -D -m 644 -t $share/bash-completion/completions completion/pcmk-restart
install -D -m 644 -t $share/zsh/site-functions completion/_pcmk-restart
install -D -m 644 -t $share/fish/vendor_completions.d completion/pcmk-restart.fish
gzip -9 --no-name <pcmk-restart.1 >$share/man/man1/pcmk-restart.1.gz
ln -s ../share/pcmk-restart/launcher %{buildroot}/usr/bin/pcmk-restart
for name in %{stand_ins}; do
    ln -s pcmk-restart %{buildroot}/usr/bin/$name
    ln -s pcmk-restart.1.gz $share/man/man1/$name.1.gz
done

%preun
# Python writes bytecode at the first run, since only then is its version known.
find %{home} -name __pycache__ -prune -exec rm -rf {} + || :

%files
%dir /etc/pcmk-restart
/usr/bin/*
%{home}
/usr/lib/ocf/resource.d/pcmk-restart
/usr/share/bash-completion/completions/pcmk-restart
/usr/share/fish/vendor_completions.d/pcmk-restart.fish
/usr/share/zsh/site-functions/_pcmk-restart
%doc /usr/share/doc/pcmk-restart
%doc /usr/share/man/man1/*
%license /usr/share/licenses/pcmk-restart
