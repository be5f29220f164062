"""What the download handlers of other packages need, so that the promise holds with them too."""
