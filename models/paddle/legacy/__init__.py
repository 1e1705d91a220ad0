"""The protobuf programs of Paddle 1 and 2, read as the operations of Paddle 3."""
