from typing import final

@final
class Fusion: ...
