"""What an encoder knows, apart from any decoder: word analogies and GLUE."""
