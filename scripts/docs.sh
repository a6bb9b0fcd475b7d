# The parts of the manual that are made by a program.

task_docs() {
  need docs
  build python
  run_python docs/build_reference.py out/api
}

task_docs_picture() {
  need docs
  build python
  run_python docs/draw_paddings.py docs/paddings.png
}
