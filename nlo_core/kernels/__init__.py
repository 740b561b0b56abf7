"""Fast forms of stock operations. A test holds each equal to the plain one, gradients included."""
