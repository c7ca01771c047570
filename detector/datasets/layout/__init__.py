"""What every label format shares: listing a set's files, and finding each label's image and each image's split."""
