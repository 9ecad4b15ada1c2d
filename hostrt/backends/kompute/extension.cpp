// What Kompute's C++ library has and its Python module hides: objects on a device that the caller opened, and the
// Vulkan handles by which the caller can add barriers and descriptor sets. Handles cross as integers.
#include <kompute/Kompute.hpp>
#include <list>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;

namespace {

using Words = std::vector<uint32_t>;

// An operation that only notes which command buffer its sequence records into.
struct OpNoteCommandBuffer : kp::OpBase {
    VkCommandBuffer handle{};

    void record(const vk::CommandBuffer& commands) override { handle = commands; }
    void preEval(const vk::CommandBuffer&) override {}
    void postEval(const vk::CommandBuffer&) override {}
};

struct Device {
    std::shared_ptr<vk::PhysicalDevice> physical;
    std::shared_ptr<vk::Device> logical;
    std::shared_ptr<vk::Queue> queue;
    uint32_t family;
    // What it has made, each with the way to destroy it: none may outlive the Vulkan device.
    std::list<std::pair<std::weak_ptr<void>, void (*)(void*)>> made;
    size_t count = 0;

    Device(uintptr_t physical, uintptr_t logical, uintptr_t queue, uint32_t family)
      : physical(std::make_shared<vk::PhysicalDevice>(VkPhysicalDevice(physical)))
      , logical(std::make_shared<vk::Device>(VkDevice(logical)))
      , queue(std::make_shared<vk::Queue>(VkQueue(queue)))
      , family(family) {}

    template <typename T, typename... Arguments> auto make(Arguments... arguments) {
        auto object = std::make_shared<T>(arguments...);
        if (++count % 64 == 0) made.remove_if([](auto& each) { return each.first.expired(); });
        made.emplace_back(object, [](void* each) { static_cast<T*>(each)->destroy(); });
        return object;
    }

    void destroy() {
        for (auto& each : made)
            if (auto object = each.first.lock()) each.second(object.get());
    }

    // A storage tensor has no host copy.
    auto tensor(uint32_t words) {
        using T = kp::Tensor;
        auto element = T::TensorDataTypes::eUnsignedInt;
        return make<T>(physical, logical, nullptr, words, 4u, element, T::TensorTypes::eStorage);
    }

    auto algorithm(std::vector<std::shared_ptr<kp::Tensor>> tensors, Words spirv, Words constants, size_t push_words) {
        auto object = make<kp::Algorithm>(logical);  // apart from `rebuild`, so that a failure frees it
        object->rebuild(tensors, spirv, {}, constants, Words(push_words));
        return object;
    }

    auto sequence() { return make<kp::Sequence>(physical, logical, queue, family); }
};

uint64_t buffer_of(kp::Tensor& tensor) { return uint64_t(VkBuffer(tensor.constructDescriptorBufferInfo().buffer)); }

void bind_algorithm(kp::Algorithm& algorithm, uintptr_t commands) {
    algorithm.recordBindCore(vk::CommandBuffer(VkCommandBuffer(commands)));
}

uintptr_t begin_sequence(kp::Sequence& sequence) {
    auto note = std::make_shared<OpNoteCommandBuffer>();
    sequence.record(note);
    return uintptr_t(note->handle);
}

// Gives a VkResult.
int end_sequence(kp::Sequence& sequence) try {
    sequence.end();
    return 0;
} catch (const vk::SystemError& error) {
    return error.code().value();
}

}  // namespace

#define DEFINE_MODULE(name) PYBIND11_MODULE(name, module)
DEFINE_MODULE(HOSTRT_MODULE) {
    py::class_<Device>(module, "Device", py::module_local())
      .def(py::init<uintptr_t, uintptr_t, uintptr_t, uint32_t>())
      .def("tensor", &Device::tensor)
      .def("algorithm", &Device::algorithm, py::call_guard<py::gil_scoped_release>())
      .def("sequence", &Device::sequence)
      .def("destroy", &Device::destroy);
    module.def("buffer_of", buffer_of).def("bind", bind_algorithm);
    module.def("begin", begin_sequence).def("end", end_sequence);
}
