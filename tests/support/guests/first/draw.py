from ..guest import Draw

DRAW = Draw()
wrong, right = DRAW.wrong, DRAW.right
