"""The teacher that a request names: another offered model, an adapter, or both."""

from tokenglass.rl.settings import DistillSettings, MethodSettings
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.models.model import Model
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services


def teacher_of(student: Model, settings: MethodSettings, start: Adapter) -> Task[Adapter | None]:
    """As an adapter on its model, which is empty for a plain model. None for a method without a teacher."""
    if not isinstance(settings, DistillSettings):
        return None
    if settings.teacher is None:
        raise Refusal("distillation needs a teacher: another offered model, or an adapter.", field="teacher")
    try:
        model = yield from services.catalogue.choose(settings.teacher.model or student.id)
        teacher = resolve(model, settings.teacher).without_training()
    except Refusal as refusal:
        raise refusal.about("teacher") from None
    if model.id == student.id and teacher.fingerprint() == start.fingerprint():
        raise Refusal("the teacher is the student itself. Choose another model, or an adapter.", field="teacher")
    if model.vocabulary.digest != student.vocabulary.digest:
        raise Refusal(f"{model.id} has another tokenizer than {student.id}, so it cannot teach it.", field="teacher")
    if model.id != student.id:
        try:
            services.catalogue.require_room_for_both(student, model)
        except Refusal as refusal:
            raise refusal.about("teacher") from None
    return teacher


def plain_teacher(settings: MethodSettings) -> Model | None:
    """For an export, which can name a model and carries no adapter."""
    teacher = settings.teacher if isinstance(settings, DistillSettings) else None
    return services.catalogue.model(teacher.model) if teacher and teacher.model and not teacher.stack() else None
