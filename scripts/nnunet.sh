# The comparisons with the real nnU-Net.

need_nnunet() { pip_options=--no-deps need nnunet; }

task_test_nnunet() {
  need bench
  need nnunet-functions
  need nnunet-commands
  need_nnunet
  need_scans
  build python
  run_python -m bench.nnunet_commands
}
