"""What datagen, verify and training share. It is no kind of job itself."""
