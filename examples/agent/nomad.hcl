# Add this file to the Nomad client's config folder.

consul {
  address = "127.0.0.1:8510"
}

# The lists that Nomad gets have settled already, so it need not wait its usual 5s for each change.
client {
  template {
    wait {
      min = "1s"
      max = "4s"
    }
  }
}
