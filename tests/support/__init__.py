"""What the tests stand on: a real gateway process, a raw client, mock servers and outside programs. See README.md."""
