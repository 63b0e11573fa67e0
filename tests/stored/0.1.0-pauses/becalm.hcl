template {
  name        = "paused"
  source      = "paused.j2"
  destination = "paused.txt"
}
template {
  name        = "back"
  source      = "back.j2"
  destination = "back.txt"
}
template {
  name        = "serial"
  source      = "serial.j2"
  destination = "serial.txt"
}
