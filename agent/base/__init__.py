"""Small pieces that every part may use. They know no other part."""
