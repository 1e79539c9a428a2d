"""Images in, boxes out, and COCO's scores for them."""
