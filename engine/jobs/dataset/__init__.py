"""What datagen, verify and training share. It is no load itself."""
