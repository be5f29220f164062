"""What a site says about the use of its pages. No I/O, and no input raises."""
