"""All of sapper's detection arithmetic. Nothing here opens a socket, reads a clock or logs."""
