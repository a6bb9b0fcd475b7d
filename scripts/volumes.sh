# The real scans that the command line's tests and benchmark read.

need_scans() { [ -e /usr/share/mricron/templates/ch2.nii.gz ] || need_system mricron-data; }
